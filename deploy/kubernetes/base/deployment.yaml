apiVersion: apps/v1
kind: Deployment
metadata:
  name: leat
  labels:
    app.kubernetes.io/name: leat
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: leat
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  minReadySeconds: 5
  template:
    metadata:
      labels:
        app.kubernetes.io/name: leat
      # Such a scrape has no login, so it gets groups and indexes by id. deploy/monitoring/pod-monitor.yaml gets
      # their names; remove these if you use it.
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/scheme: https
        prometheus.io/port: "2113"
    spec:
      automountServiceAccountToken: false
      # The links of a service named leat would be LEAT_… variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: leat
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: leat
      containers:
        - name: leat
          image: leat
          args:
            - serve
            - --listen=0.0.0.0:2113
            - --advertise=$(POD_IP):2113
            - --tls-cert=/etc/leat/tls/tls.crt
            - --tls-key=/etc/leat/tls/tls.key
            - --log-format=json
            # --memory follows the limit below. This keeps one client's flow-control windows within what it leaves.
            - --max-client-mib=256
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: LEAT_DB
              valueFrom:
                secretKeyRef:
                  name: leat-database
                  key: uri
            - name: LEAT_ADMIN_PASSWORD_FILE
              value: /etc/leat/admin/password
            # Nothing is exported until OTEL_EXPORTER_OTLP_ENDPOINT is set too.
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: service.instance.id=$(POD_NAME)
          ports:
            - name: grpc
              containerPort: 2113
              protocol: TCP
            - name: quic
              containerPort: 2113
              protocol: UDP
          # The port opens once the schema is migrated, which this gives ten minutes.
          startupProbe:
            httpGet:
              path: /health/live
              port: grpc
              scheme: HTTPS
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # It ignores the database: a node outlasts an outage, and a restart would only drop its subscribers.
          livenessProbe:
            httpGet:
              path: /health/live
              port: grpc
              scheme: HTTPS
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet:
              path: /health/ready
              port: grpc
              scheme: HTTPS
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # The service drops the pod in this time, so that no new connection meets a closed port.
            preStop:
              sleep:
                seconds: 5
          # No CPU limit: a throttled node misses heartbeats, and loses its roles.
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole directories, since a file mounted by subPath is never renewed.
          volumeMounts:
            - name: tls
              mountPath: /etc/leat/tls
              readOnly: true
            - name: admin
              mountPath: /etc/leat/admin
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: leat-tls
            defaultMode: 0o440
        - name: admin
          secret:
            secretName: leat-admin
            defaultMode: 0o440
