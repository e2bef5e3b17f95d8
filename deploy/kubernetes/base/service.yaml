apiVersion: v1
kind: Service
metadata:
  name: leat
  labels:
    app.kubernetes.io/name: leat
spec:
  selector:
    app.kubernetes.io/name: leat
  ports:
    - name: grpc
      port: 2113
      targetPort: grpc
      protocol: TCP
    - name: quic
      port: 2113
      targetPort: quic
      protocol: UDP
