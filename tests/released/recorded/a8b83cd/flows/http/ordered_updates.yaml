# Sends each account's updates in the order in which they came, and different accounts' side by side.
#
# CRM_URL=http://localhost:8080 flowgen run examples/http/ordered_updates.yaml
flow:
  tasks:
    - generate:
        name: updates
        count: 1
        payload:
          - {account: ada, plan: trial}
          - {account: luc, plan: trial}
          - {account: ada, plan: paid}
    - iterate:
        name: each
    - http_request:
        name: crm
        method: PUT
        endpoint: "{{env.CRM_URL}}/accounts/{{event.data.account}}"
        payload: {from_event: true}
        order_by: "{{event.data.account}}"
        retry: {max_attempts: unlimited} # or a later update would pass one that gave up
