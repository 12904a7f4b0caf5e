env: {CRM_URL: "http://crm"}
tests:
  - name: an update that is retried is not overtaken
    stubs:
      crm: [{error: "503", transient: true}, {result: {}}]
    expect:
      crm:
        received: [{account: ada, plan: trial}, {account: luc, plan: trial}, {account: ada, plan: paid}]
        fields:
          - {endpoint: "http://crm/accounts/ada"}
          - {endpoint: "http://crm/accounts/luc"}
          - {endpoint: "http://crm/accounts/ada"}
