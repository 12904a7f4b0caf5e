# Teaches Argo CD the health of a Flow. This is a patch: applying it as a manifest would drop your other settings.
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd/patches/argocd-cm.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.flowgen.io_Flow: |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, degraded = conditions.Ready, conditions.Degraded

    -- The status of an earlier generation says nothing about this one, good or bad.
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "Waiting for the Flowgen operator to see this spec." }
    end
    -- Before Degraded, which may still be about the pods that a fix is replacing.
    if ready.status == "Unknown" or ready.reason == "Progressing" then
      return { status = "Progressing", message = ready.message }
    end
    if ready.reason == "Suspended" then
      return { status = "Suspended", message = ready.message }
    end
    if degraded ~= nil and degraded.status == "True" then
      return { status = "Degraded", message = degraded.reason .. ": " .. degraded.message }
    end
    if ready.status == "False" then
      return { status = "Degraded", message = ready.reason .. ": " .. ready.message }
    end
    return { status = "Healthy", message = ready.message }
