# The base, with a PostgreSQL cluster that the CloudNativePG operator runs. Install the operator first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - cluster.yaml
patches:
  - path: deployment.yaml
