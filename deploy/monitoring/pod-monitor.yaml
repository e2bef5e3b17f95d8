# For the Prometheus Operator: scrapes the nodes with a login, so that groups and indexes have their names.
# docs/operations.md shows how to make the user and its secret.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: leat
  labels:
    app.kubernetes.io/name: leat
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: leat
  podMetricsEndpoints:
    - port: grpc
      path: /metrics
      scheme: https
      basicAuth:
        username: { name: leat-metrics, key: username }
        password: { name: leat-metrics, key: password }
      tlsConfig:
        # Pods are scraped by address, so this must be a name in the certificate.
        serverName: leat.default.svc
        ca:
          secret: { name: leat-metrics, key: ca.crt }
