{{- /* An upgrade with --reuse-values from a chart without these rules has no such section. */ -}}
{{- if (.Values.prometheusRule).enabled -}}
{{- $values := .Values.prometheusRule }}
{{- $conditions := printf "flowgen_operator_flow_condition{namespace=%q}" .Release.Namespace }}
{{- $flow := "The Flow {{ $labels.namespace }}/{{ $labels.flow }}" }}
{{- $describe := "See: kubectl -n {{ $labels.namespace }} describe flow {{ $labels.flow }}" }}
{{- $logs := "See: kubectl -n {{ $labels.namespace }} logs -l flowgen.io/flow={{ $labels.flow }} --tail=200" -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: flowgen
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (include "flowgen.labels" "flowgen" | fromYaml) ($values.labels | default dict) | toYaml | nindent 4 }}
spec:
  groups:
    # One group, because each rule may read those above it.
    - name: flowgen
      rules:
        # While one operator takes over from another, neither reports, and the last word stands.
        - record: flowgen:flow_condition
          expr: |
            max by (namespace, flow, condition, reason) (label_replace(
              {{ $conditions }}
              or on (flow_namespace, flow) last_over_time({{ $conditions }}[2m]),
              "namespace", "$1", "flow_namespace", "(.+)"
            ))
        - record: flowgen:flow_stopped
          expr: |
            group by (namespace, flow) (label_replace(
              last_over_time(flowgen_operator_flow_stopped{namespace={{ quote .Release.Namespace }}}[2m]) == 1,
              "namespace", "$1", "flow_namespace", "(.+)"
            ))
        - record: flowgen:flow_degraded
          expr: |
            group by (namespace, flow, reason) (
              flowgen:flow_condition{condition="Degraded"} == 1
              or on (namespace, flow) flowgen:flow_condition{condition="Ready"} == 0
            )
            unless on (namespace, flow) flowgen:flow_stopped
        # A worker in a crash loop is ready now and then, so only one that has lasted counts.
        - record: flowgen:flow_running
          expr: |
            group by (namespace, flow) (
              {{ include "flowgen.byFlowName" (include "flowgen.ofWorkers" (list . "flowgen_flow_ready")) }} == 1
              and on (namespace, pod) time() - process_start_time_seconds > 120
            )
        - record: flowgen:flow_unhealthy
          expr: |
            (
              group by (namespace, flow, reason, task) (
                {{ include "flowgen.byFlowName" (include "flowgen.ofWorkers" (list . "flowgen_flow_unhealthy_reason")) }}
              )
              or on (namespace, flow) flowgen:flow_degraded{reason=~"CannotConnect|DeadLettering|Failing|Stalled"}
              or on (namespace, flow) (flowgen:flow_degraded unless on (namespace, flow) flowgen:flow_running)
            )
            unless on (namespace, flow) flowgen:flow_stopped
        # Every replica reports the whole backlog.
        - record: flowgen:source_backlog
          expr: |
            max by (namespace, flow, task) (
              {{ include "flowgen.byFlowName" (include "flowgen.ofWorkers" (list . "flowgen_source_backlog")) }}
            )
        {{- range $name, $alert := $values.alerts }}
        {{- if $alert.enabled }}
        {{- $labels := merge (dict) ($alert.labels | default dict) ($values.alertLabels | default dict) }}
        - alert: {{ $name }}
          {{- if eq $name "FlowgenFlowUnhealthy" }}
          expr: group by (namespace, flow) (flowgen:flow_unhealthy)
          annotations:
            summary: {{ $flow }} is not delivering.
            description: {{ print (include "flowgen.reasons" "flowgen:flow_unhealthy") $describe | quote }}
          {{- else if eq $name "FlowgenFlowDegraded" }}
          expr: |
            group by (namespace, flow) (flowgen:flow_degraded)
            unless on (namespace, flow) ALERTS{alertname="FlowgenFlowUnhealthy", alertstate="firing"}
          annotations:
            summary: {{ $flow }} is degraded or not ready.
            description: {{ print (include "flowgen.reasons" "flowgen:flow_degraded") $describe | quote }}
          {{- else if eq $name "FlowgenBacklogGrowing" }}
          # The lowest figure of late must pass the highest of earlier, which a backlog that only swings never does.
          expr: |
            max by (namespace, flow) (
              {{ include "flowgen.ofWorkers" (list $ "flowgen:source_backlog") }} >= {{ int64 $alert.minMessages }}
              and min_over_time(flowgen:source_backlog[5m]) > max_over_time(flowgen:source_backlog[5m] offset 15m)
            )
          annotations:
            summary: {{ $flow }} is falling behind.
            description: {{ quote `Its backlog keeps growing, and has reached {{ printf "%.0f" $value }} messages.` }}
          {{- else if eq $name "FlowgenDeadLetters" }}
          expr: | {{- include "flowgen.hasRisen" (list $ "flowgen_source_dead_letters_total" $name) | nindent 12 }}
          annotations:
            summary: {{ $flow }} has made dead letters.
            description: {{ print "They are not delivered until you replay them. " $logs | quote }}
          {{- else if eq $name "FlowgenMessagesDropped" }}
          expr: | {{- include "flowgen.hasRisen" (list $ "flowgen_source_dropped_total" $name) | nindent 12 }}
          annotations:
            summary: {{ $flow }} has dropped messages.
            description: {{ print "A source gave up on them, and they will not come again. " $logs | quote }}
          {{- else if eq $name "FlowgenSourceGap" }}
          expr: | {{- include "flowgen.hasRisen" (list $ "flowgen_source_gaps_total" $name) | nindent 12 }}
          annotations:
            summary: {{ $flow }} has missed messages.
            description: {{ print "The broker deleted them before they were read. " $describe | quote }}
          {{- else if eq $name "FlowgenScheduleOverdue" }}
          expr: |
            time() - min by (namespace, flow) (
              {{ include "flowgen.byFlowName" (include "flowgen.ofWorkers" (list $ "flowgen_schedule_due_timestamp_seconds")) }}
              or label_replace(
                last_over_time(flowgen_operator_flow_schedule_due_timestamp_seconds{namespace={{ quote $.Release.Namespace }}}[2m]),
                "namespace", "$1", "flow_namespace", "(.+)"
              )
            ) > {{ int $alert.overdueMinutes }} * 60
          annotations:
            summary: {{ $flow }} has a schedule that has stopped succeeding.
            description: {{ print "A run was due {{ humanizeDuration $value }} ago, and none has succeeded since. " $describe | quote }}
          {{- else if eq $name "FlowgenOperatorAbsent" }}
          {{- $labels = merge $labels (dict "namespace" $.Release.Namespace) }}
          expr: absent(flowgen_operator_leader{namespace={{ quote $.Release.Namespace }}} == 1)
          annotations:
            summary: No Flowgen operator is at work in {{ $.Release.Namespace }}.
            description: Workers run on, but edits to Flows wait, their status is stale, and a Flow with no pod raises no alert.
          {{- end }}
            runbook_url: {{ printf "%s/production/alerts.md#%s" (trimSuffix "/" $values.manualUrl) (lower $name) | quote }}
          {{- with $alert.for }}
          for: {{ quote . }}
          {{- end }}
          labels: {{ toJson $labels }}
        {{- end }}
        {{- end }}
{{- end }}
