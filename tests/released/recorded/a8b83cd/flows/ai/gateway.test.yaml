tests:
  - name: the flow chooses the real model
    events:
      - data: {model: careful, messages: []}
      - data: {model: llama3.3, messages: []}
    expect:
      answer:
        fields: [{model: llama3.3}, {model: llama3.2}]
