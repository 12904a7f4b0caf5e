tests:
  - name: a change is not acked until NATS has it
    events:
      - {source: changes, data: {Name: Acme}, acked: false}
    stubs:
      keep: {error: timed out, transient: true}

  - name: stored changes reach the lake together
    events:
      - {source: stored, data: {Name: Acme}}
      - {source: stored, data: {Name: Globex}}
    expect:
      lake: {partial: true, received: [{batch: [{Name: Acme}, {Name: Globex}]}]}
