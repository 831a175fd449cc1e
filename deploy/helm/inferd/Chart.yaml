apiVersion: v2
name: inferd
description: Serves ONNX models on NVIDIA, AMD and Intel GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # For the preStop sleep action.
