# Pods labelled `tillkeeper/agent: "true"` reach the agents' listener and DNS, and nothing else.
# Add a policy of your own for their model's API.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-reach-only-tillkeeper
spec:
  podSelector:
    matchLabels: { tillkeeper/agent: "true" }
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: { app: tillkeeper }
      ports: [{ port: 8080 }]
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
          podSelector:
            matchLabels: { k8s-app: kube-dns }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
---
# Label the namespaces of your ingress controller and of Prometheus `tillkeeper/access: "true"`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: who-reaches-tillkeeper
spec:
  podSelector:
    matchLabels: { app: tillkeeper }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { tillkeeper/agent: "true" }
      ports: [{ port: 8080 }]
    # Providers' webhooks arrive at the agents' listener.
    - from:
        - namespaceSelector:
            matchLabels: { tillkeeper/access: "true" }
      ports: [{ port: 8080 }, { port: 8081 }]
