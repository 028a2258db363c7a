#!lua flags=allow-oom
local layout, version = KEYS[1], ARGV[1]
redis.call('SET', layout, version, 'NX')
return redis.call('GET', layout)
