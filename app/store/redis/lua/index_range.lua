#!lua flags=allow-oom
local index, limit, reverse, after_member, after_score = KEYS[1], tonumber(ARGV[1]), ARGV[2] == '1', ARGV[3], ARGV[4]

-- Lua's `<` follows the server's locale, while a sorted set is ordered by bytes.
local function precedes(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then return a:byte(i) < b:byte(i) end
  end
  return #a < #b
end

-- The cursor's member may have gone or moved, so search for its place among the members with its score.
local function skipped()
  local low = redis.call('ZCOUNT', index, '-inf', '(' .. after_score)
  local high = redis.call('ZCOUNT', index, '-inf', after_score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local member = redis.call('ZRANGE', index, middle, middle)[1]
    if precedes(member, after_member) or (member == after_member and not reverse) then
      low = middle + 1
    else
      high = middle
    end
  end
  return reverse and redis.call('ZCARD', index) - low or low
end

if limit < 1 then return {} end
local first = after_member and skipped() or 0
return redis.call(reverse and 'ZREVRANGE' or 'ZRANGE', index, first, first + limit - 1, 'WITHSCORES')
