{{- if .Values.grpcRoute.parentRefs }}
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {{- include "inferd.metadata" . | nindent 2 }}
spec:
  parentRefs: {{ toJson .Values.grpcRoute.parentRefs }}
  hostnames: {{ toJson .Values.grpcRoute.hostnames }}
  rules:
    - backendRefs: [{name: {{ include "inferd.name" . }}, port: 8001}]
{{- end }}
