-- For wrk. Arguments: token, kind, and a pause in milliseconds. Every write has an order and a key of its own.
local count, run, token, kind = 0, nil, nil, nil

function init(args)
  token, kind, run = args[1], args[2], args[3]
  local pause = tonumber(args[4])
  if pause > 0 then
    delay = function() return pause end
  end
end

function request()
  count = count + 1
  local headers = { ["Authorization"] = "Bearer " .. token }
  if kind == "read" then
    return wrk.format("GET", "/shop/customers/c-" .. count, headers)
  end
  headers["Content-Type"] = "application/json"
  if kind == "mcp" then
    local params = '{"name":"get_customer","arguments":{"id":"c-' .. count .. '"}}'
    return wrk.format("POST", "/_tillkeeper/mcp", headers, '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":' .. params .. "}")
  end
  local order = run .. "-" .. count
  headers["Idempotency-Key"] = order
  if kind == "stripe" then
    -- One cent, so that the shipped policy's budget for a day is enough.
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    return wrk.format("POST", "/v1/refunds", headers, "charge=ch_" .. run .. count .. "&amount=1")
  end
  local body = '{"order":"' .. order .. '","amount":' .. (kind == "hold" and 24000 or 1999) .. "}"
  return wrk.format("POST", kind == "fact" and "/shop/checked" or "/shop/refunds", headers, body)
end

function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, errors.status, errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration, latency:percentile(50), latency:percentile(99))
end
