apiVersion: v1
kind: Service
metadata: {{- include "inferd.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "inferd.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http, appProtocol: {{ empty .Values.tlsSecret | ternary "http" "https" }}}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: {{ empty .Values.tlsSecret | ternary "kubernetes.io/h2c" "https" }}}
---
# Resolves to every ready pod, for clients that balance by themselves. The metrics port, which has
# no token, is only here, so that it never leaves the cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "inferd.name" . }}-headless
  labels: {{- include "inferd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "inferd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
