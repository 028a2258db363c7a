#!lua flags=allow-oom
local journal, due_index, name, writer, lease = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
local _, token, lapses, note = state(journal)
if lapses == 0 or token ~= writer then return {'moved', note} end
lapses = clock() + lease
redis.call('HSET', journal, 'lapses', lapses)
redis.call('ZADD', due_index, lapses, name)
return {'', note}
