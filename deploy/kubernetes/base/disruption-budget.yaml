apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leat
  labels:
    app.kubernetes.io/name: leat
spec:
  maxUnavailable: 1
  # While the database is down no pod is ready, which must not block the drain of a machine.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: leat
