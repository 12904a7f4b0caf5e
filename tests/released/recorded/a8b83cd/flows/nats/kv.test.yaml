tests:
  - name: nothing is read if the list cannot be stored
    events: [{error: no responders}]
    stubs:
      sync: {error: no responders}
    expect:
      sync: {partial: true, received: [{entries: [{key: tea}, {key: coffee}]}]}
      look_up: {received: []}
