env: {CRM_URL: "http://crm"}
tests:
  - name: a signup goes to its contact
    events:
      - data: {id: 7, email: ada}
    expect:
      crm:
        fields:
          - endpoint: http://crm/contacts/ada
            headers: {Idempotency-Key: signup-7}
            payload: {object: {signup_id: 7, source: website}}

  - name: the sender is told if the CRM stays down
    events:
      - {data: {id: 7, email: ada}, acked: false}
    stubs:
      crm: {error: "503", transient: true}
