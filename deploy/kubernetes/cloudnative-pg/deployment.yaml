# The operator makes both secrets, and names them after the cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leat
spec:
  template:
    spec:
      containers:
        - name: leat
          env:
            - name: LEAT_DB
              valueFrom:
                secretKeyRef:
                  name: leat-postgres-app
                  key: uri
            - name: PGSSLMODE
              value: verify-full
            - name: PGSSLROOTCERT
              value: /etc/leat/postgres/ca.crt
          volumeMounts:
            - name: postgres-ca
              mountPath: /etc/leat/postgres
              readOnly: true
      volumes:
        - name: postgres-ca
          secret:
            secretName: leat-postgres-ca
            # The secret also holds the authority's key.
            items:
              - key: ca.crt
                path: ca.crt
