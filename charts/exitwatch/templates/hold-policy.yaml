{{- /*
Keeps the kubelet from undoing a withdrawal. Both forms act on the writes that the match conditions
pick, and differ only in the answer: put the two conditions back, or refuse the write.
*/ -}}

{{- /*
Whether this write turns the readiness condition `c` from False to True. A pod that is Ready already
is left alone: with the daemon gone, a restarted pod keeps its old Withdrawn condition, and must
still drain as usual when it is deleted.
*/ -}}
{{- define "exitwatch.hold.rises" -}}
c.type in ['Ready', 'ContainersReady'] && c.status == 'True' &&
oldObject.status.?conditions.orValue([]).exists(o, o.type == c.type && o.status == 'False')
{{- end -}}

{{- $hold := include "exitwatch.hold" . -}}
{{- if ne $hold "off" -}}
{{- $mutate := eq $hold "mutate" -}}
{{- $name := printf "%s-hold" (include "exitwatch.fullname" .) -}}
{{- $api := include (ternary "exitwatch.mutatingApi" "exitwatch.validatingApi" $mutate) . -}}
{{- $kind := ternary "MutatingAdmissionPolicy" "ValidatingAdmissionPolicy" $mutate -}}
apiVersion: {{ $api }}
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  labels:
    {{- include "exitwatch.labels" (list $ "hold") | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    {{- include "exitwatch.podStatusUpdates" . | nindent 4 }}
  matchConditions:
    # The API server evaluates every match condition on every write, so all that is costly stands
    # behind the first test of this one.
    #
    # It reads the new status, so that a release, or news of the exit or a restart, ends the hold.
    # A pod that is not deleted is held only for a container that the condition names, by its ID or
    # as NAME#RESTARTS, and only on a lease of 60 s. CEL has no clock, but the API server has just
    # dated this write in managedFields, as it dated the last write to the condition. No client of
    # pods/status can set those times. With no managedFields there is no lease, and so no hold.
    - name: withdrawn-and-deleted-or-leased
      expression: >-
        object.status.?conditions.orValue([]).exists(w,
          w.type == 'exitwatch.io/Withdrawn' && w.status == 'True' &&
          (has(object.metadata.deletionTimestamp) ||
            (object.status.?containerStatuses.orValue([]) + object.status.?initContainerStatuses.orValue([])).exists(s,
              s.?state.?running.hasValue() && s.?containerID.orValue('') != '' &&
              w.?message.orValue('').split(' ').exists(word,
                word == s.containerID || word == s.name + '#' + string(s.restartCount))) &&
            dyn(oldObject.metadata).?managedFields.orValue([]).exists(lease,
              has(lease.time) &&
              lease.?fieldsV1[?'f:status'][?'f:conditions'][?'k:{"type":"exitwatch.io/Withdrawn"}'].hasValue() &&
              dyn(object.metadata).managedFields.all(write, !has(write.time) ||
                timestamp(write.time) < timestamp(lease.time) + duration('60s')))))
    - name: becomes-ready
      expression: >-
        object.status.?conditions.orValue([]).exists(c,
          {{- include "exitwatch.hold.rises" . | nindent 10 }})
    # The kubelet removes a pod only once its last status is stored.
    - name: not-finished
      expression: "!(object.status.?phase.orValue('') in ['Succeeded', 'Failed'])"
  {{- if $mutate }}
  reinvocationPolicy: Never
  mutations:
    # The stored conditions go back whole, times included, so a bare revert changes no status.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'replace', path: '/status/conditions', value: object.status.conditions.map(c,
            {{- include "exitwatch.hold.rises" . | nindent 12 }}
            ? oldObject.status.conditions.filter(o, o.type == c.type && o.status == 'False')[0] : c)}]
  {{- else }}
  validations:
    - expression: "false"
      reason: Forbidden
      message: exitwatch withdrew this pod, and it stays unready until its status shows the exit, it is gone, or exitwatch stops renewing the hold. This refusal is expected and harmless.
  {{- end }}
---
apiVersion: {{ $api }}
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  labels:
    {{- include "exitwatch.labels" (list $ "hold") | nindent 4 }}
spec:
  policyName: {{ $name }}
  {{- if not $mutate }}
  validationActions: [Deny]
  {{- end }}
{{- end }}
