-- Arguments: method, file of body openings (one a line), body closing, first value of the counter, file of queries.
-- Texts come from a file, so they never become Lua source.
local method, closing, counter, openings, queries

local function read_lines(file)
  local lines = {}
  for line in io.lines(file) do
    table.insert(lines, line)
  end
  return lines
end

function init(args)
  method, closing, counter = args[1], args[3], tonumber(args[4])
  openings, queries = read_lines(args[2]), read_lines(args[5])
end

function request()
  counter = counter + 1
  local body = #openings > 0 and openings[counter % #openings + 1] .. counter .. closing or nil
  local path = #queries > 0 and wrk.path .. "?" .. queries[counter % #queries + 1] or nil
  return wrk.format(method, path, nil, body)
end

function done(summary, latency)
  local failed = 0
  for _, count in pairs(summary.errors) do
    failed = failed + count
  end
  io.write(string.format(
    '{"requests": %d, "failed": %d, "requests_per_s": %f, "median_ms": %f, "p99_ms": %f}\n',
    summary.requests, failed, summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000
  ))
end
