-- Sends the requests of a file in turn. Its first line is the method, then come the headers,
-- an empty line, and a line for each request: its path, a tab and its body.
-- Each @@@@@@@@@@@@ in a body becomes a number that no earlier request had, so that no write is a no-op.

local templates, sent, first_stamp = {}, 0, 0

local function split(text, separator)
  local parts, from = {}, 1
  while true do
    local start, stop = string.find(text, separator, from, true)
    parts[#parts + 1] = string.sub(text, from, (start or 0) - 1)
    if not start then return parts end
    from = stop + 1
  end
end

function init(args)
  first_stamp = tonumber(args[2])
  local lines = io.lines(args[1])
  local method, headers = lines(), {}
  for line in lines do
    if line == "" then break end
    local name, value = string.match(line, "^(.-): (.*)$")
    headers[name] = value
  end
  for line in lines do
    local path, body = string.match(line, "^(.-)\t(.*)$")
    templates[#templates + 1] = split(wrk.format(method, path, headers, body ~= "" and body or nil), "@@@@@@@@@@@@")
  end
end

function request()
  sent = sent + 1
  local parts = templates[sent % #templates + 1]
  if #parts == 1 then return parts[1] end
  return table.concat(parts, string.format("%012d", first_stamp + sent))
end

local mean_pause_ms = tonumber(os.getenv("MEAN_PAUSE_MS"))
if mean_pause_ms > 0 then
  function delay() return math.floor(math.random() * 2 * mean_pause_ms + 0.5) end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests":%d,"seconds":%f,"p50_ms":%f,"p99_ms":%f,"errors":%d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
