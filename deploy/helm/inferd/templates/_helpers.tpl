{{/* Short enough to take the suffix "-headless". */}}
{{- define "inferd.name" -}}
{{- contains "inferd" .Release.Name | ternary .Release.Name (print .Release.Name "-inferd") | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "inferd.selector" -}}
app.kubernetes.io/name: inferd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "inferd.labels" -}}
{{ include "inferd.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "inferd.metadata" -}}
name: {{ include "inferd.name" . }}
labels: {{- include "inferd.labels" . | nindent 2 }}
{{- end -}}

{{/* What the vendor's device plugin calls a GPU. */}}
{{- define "inferd.gpuResource" -}}
{{- $names := dict "nvidia" "nvidia.com/gpu" "amd" "amd.com/gpu" "intel" "gpu.intel.com/i915" "intel-xe" "gpu.intel.com/xe" -}}
{{- .Values.gpu.resource | default (get $names .Values.gpu.vendor) | required "gpu.vendor must be nvidia, amd, intel or intel-xe" -}}
{{- end -}}
