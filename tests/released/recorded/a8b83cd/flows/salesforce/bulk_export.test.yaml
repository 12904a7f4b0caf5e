tests:
  - name: every page of the job is stored
    stubs:
      job: {result: {id: 750x, state: JobComplete}}
      rows: {results: [[{Name: Acme}], [{Name: Globex}]]}
    expect:
      rows: {fields: [{job_id: 750x}]}
      lake: {received: [[{Name: Acme}], [{Name: Globex}]]}
