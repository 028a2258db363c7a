#!lua flags=allow-oom
local journal, note = KEYS[1], ARGV[1]
if redis.call('EXISTS', journal) == 1 then redis.call('HSET', journal, 'note', note) end
