# It reads the Secret `tillkeeper` and the ConfigMaps `tillkeeper-config` and `tillkeeper-policies`: see docs/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tillkeeper
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: tillkeeper }
  template:
    metadata:
      labels: { app: tillkeeper }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, the slowest upstream's timeout, and time to record its answer.
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: tillkeeper }
      containers:
        - name: gateway
          image: tillkeeper:0.1.0
          args: [serve]
          ports:
            - { name: agents, containerPort: 8080 }
            - { name: control, containerPort: 8081 }
          envFrom:
            - secretRef: { name: tillkeeper }
          # Whole folders: a file mounted with `subPath` would never reload.
          volumeMounts:
            - { name: config, mountPath: /etc/tillkeeper/config, readOnly: true }
            - { name: policies, mountPath: /etc/tillkeeper/policies, readOnly: true }
            - { name: scratch, mountPath: /tmp }
          startupProbe:
            httpGet: { path: /healthz, port: control }
            periodSeconds: 2
            failureThreshold: 30
          # Not /readyz: a restart does not bring a database back, and would cut off sends.
          livenessProbe:
            httpGet: { path: /healthz, port: control }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: control }
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi } # at least `bounds.memory`
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - { name: config, configMap: { name: tillkeeper-config } }
        - { name: policies, configMap: { name: tillkeeper-policies } }
        # For a long `policy backtest`.
        - { name: scratch, emptyDir: { sizeLimit: 1Gi } }
---
apiVersion: v1
kind: Service
metadata:
  name: tillkeeper
spec:
  selector: { app: tillkeeper }
  ports:
    - { name: agents, port: 8080, targetPort: agents }
    - { name: control, port: 8081, targetPort: control }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tillkeeper
spec:
  minAvailable: 1
  selector:
    matchLabels: { app: tillkeeper }
