# Run it to its end before each rollout. If docs/runbook.md says that the upgrade cannot roll, stop every replica first.
apiVersion: batch/v1
kind: Job
metadata:
  name: tillkeeper-migrate
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 300
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: migrate
          image: tillkeeper:0.1.0
          args: [migrate]
          envFrom:
            - secretRef: { name: tillkeeper }
          volumeMounts:
            - { name: config, mountPath: /etc/tillkeeper/config, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - { name: config, configMap: { name: tillkeeper-config } }
