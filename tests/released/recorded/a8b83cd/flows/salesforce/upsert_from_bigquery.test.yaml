tests:
  - name: a refused record fails the run
    events: [{error: REQUIRED_FIELD_MISSING}]
    stubs:
      customers: {result: [{Ext__c: c1, Name: null}]}
      accounts: {error: REQUIRED_FIELD_MISSING}
    expect:
      accounts: {received: [[{Ext__c: c1, Name: null}]]}
