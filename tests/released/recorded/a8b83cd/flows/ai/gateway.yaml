# Answers OpenAI and Anthropic clients at http://localhost:3002/v1 as the models assistant/quick and assistant/careful.
# A script chooses the real model, so callers cannot.
#
# MODEL_URL=http://localhost:11434/v1 flowgen run examples/ai/gateway.yaml
flow:
  tasks:
    - llm_proxy:
        name: assistant
        protocol: both
        models: [quick, careful]
    - script:
        name: route
        code: |
          ctx.meta.model = if event.data.model == "careful" { "llama3.3" } else { "llama3.2" };
          event
    - ai_completion:
        name: answer
        provider: custom
        endpoint: "{{env.MODEL_URL}}"
        model: "{{event.meta.model}}"
        tool_passthrough: true
        stream: true
