# Three workers on a secured Kafka cluster. See docs/kubernetes.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ozone
data:
  streamer.toml: |
    name = "ozone"

    [input]
    features = ["o3", "temp", "rh"]

    [kafka]
    bootstrap_servers = "kafka:9093"
    input_topic = "readings"

    [kafka.properties]
    security.protocol = "SASL_SSL"
    sasl.mechanism = "SCRAM-SHA-512"
    sasl.username = { file = "/run/secrets/kafka/username" }
    sasl.password = { file = "/run/secrets/kafka/password" }

    [http]
    host = "0.0.0.0"
---
# Gives each pod a name of its own, at which the other workers and Prometheus reach it.
apiVersion: v1
kind: Service
metadata:
  name: ozone
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a worker that is failing must still be seen
  selector:
    app.kubernetes.io/name: streamer
    app.kubernetes.io/instance: ozone
  ports:
    - name: http
      port: 9464
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ozone
spec:
  serviceName: ozone
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: streamer
      app.kubernetes.io/instance: ozone
  template:
    metadata:
      labels:
        app.kubernetes.io/name: streamer
        app.kubernetes.io/instance: ozone
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: streamer:local  # build it from the Dockerfile, and name your own registry here
          args: [run, /etc/streamer/streamer.toml]
          env:
            # A restarted pod has the same name, so it takes over from its old self at once.
            - name: STREAMER_KAFKA__WORKER_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: STREAMER_LOG_FORMAT
              value: json
          ports:
            - name: http
              containerPort: 9464
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # Not /healthz, which also fails while Kafka is down. A restart would not cure that.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/streamer, readOnly: true}
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: ozone}
        - name: kafka
          secret: {secretName: ozone-kafka, defaultMode: 288}  # 0440
        - name: scratch
          emptyDir: {}
