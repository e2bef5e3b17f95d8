apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: leat-postgres
spec:
  instances: 3
  bootstrap:
    initdb:
      database: leat
      owner: leat
  postgresql:
    # A commit waits for one standby, so that an acknowledged append outlives the primary.
    synchronous:
      method: any
      number: 1
      dataDurability: required
      failoverQuorum: true
    parameters:
      max_connections: "200"
      shared_buffers: 1GB
      max_wal_size: 4GB
  resources:
    requests:
      cpu: "2"
      memory: 4Gi
    limits:
      memory: 4Gi
  storage:
    size: 50Gi
