# Lets KServe run inferd. KServe copies an InferenceService's storageUri (s3://, gs://, pvc://...)
# to /mnt/models, which must then be a model repository.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: inferd
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8002"
  supportedModelFormats:
    - name: onnx
      version: "1"
      autoSelect: true
      priority: 2  # Ahead of KServe's Triton runtime.
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: inferd:0.1.0  # Prefix your registry.
      args:
        - --model-repository=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "8", memory: 16Gi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: cache, mountPath: /cache}
        - {name: scratch, mountPath: /var/tmp}
  volumes:
    - {name: cache, emptyDir: {}}
    - {name: scratch, emptyDir: {}}
