env: {SALESFORCE_USER_ID: 005x}
tests:
  - name: the event names its user
    events: [{source: once}]
    stubs:
      subscription: {result: {success: true}}
    expect:
      publish: {fields: [{payload: {n__c: 42, CreatedById: 005x}}]}

  - name: what the subscription receives is shown
    events: [{source: numbers, data: {n__c: 42}}]
    expect:
      show: {received: [{n__c: 42}]}
