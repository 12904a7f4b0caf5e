-- Arguments: each connection's mean pause in milliseconds, then pairs of a request's body and the answer to expect.
-- The requests take turns. wrk does not say which one an answer is for, so each answer must be one that is still due.
local threads, requests, answers, due, turn = {}, {}, {}, {}, 0
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  for index = 2, #args, 2 do
    table.insert(requests, wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, args[index]))
    table.insert(answers, args[index + 1])
    due[args[index + 1]] = 0
  end
  local pause = tonumber(args[1])
  if pause > 0 then
    delay = function() return math.floor(math.random() * 2 * pause + 0.5) end
  end
end

function request()
  turn = turn % #requests + 1
  due[answers[turn]] = due[answers[turn]] + 1
  return requests[turn]
end

function response(status, headers, body)
  if status < 300 and (due[body] or 0) > 0 then due[body] = due[body] - 1 else wrong = wrong + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  local total = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do total = total + thread:get("wrong") end
  print(string.format(
    '{"requests": %d, "seconds": %f, "wrong": %d, "p99_us": %d}',
    summary.requests, summary.duration / 1e6, total, latency:percentile(99)
  ))
end
