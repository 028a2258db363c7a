#!lua flags=allow-oom
local journal, start, unless_head, limit = KEYS[1], tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local head, _, lapses, _, length = state(journal)
local page = {head, lapses > 0 and lapses > clock() and 1 or 0}
if head ~= unless_head then
  for position = start, math.min(length, start + (limit or length)) - 1 do
    page[#page + 1] = redis.call('HGET', journal, position)
  end
end
return page
