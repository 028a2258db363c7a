#!lua
local document, value, version, ttl, if_version = KEYS[1], unpack(ARGV)
if if_version and if_version ~= (redis.call('HGET', document, 'version') or '') then return 0 end
redis.call('HSET', document, 'value', value, 'version', version)
expire(document, ttl)
return 1
