# An example: serves the repository in a bucket over HTTP, on one NVIDIA GPU.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: resnet
spec:
  predictor:
    model:
      runtime: inferd
      modelFormat: {name: onnx}
      protocolVersion: v2
      storageUri: s3://my-bucket/models
      resources:
        limits: {nvidia.com/gpu: "1"}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      # For gRPC instead:
      # ports: [{name: h2c, containerPort: 9000, protocol: TCP}]
