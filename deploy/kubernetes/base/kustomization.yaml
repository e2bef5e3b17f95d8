# Three nodes on a PostgreSQL of yours. docs/operations.md shows how to make the three secrets that they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: leat
    newTag: 0.1.0
