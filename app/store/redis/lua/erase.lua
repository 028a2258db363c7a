#!lua flags=allow-oom
local journal, due_index, name, expected_head = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local head, _, lapses, note = state(journal)
if lapses > clock() then return {'leased', note} end
if head ~= expected_head then return {'moved', note} end
redis.call('UNLINK', journal)
redis.call('ZREM', due_index, name)
return {'', note}
