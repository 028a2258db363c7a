#!lua
local index, member, score, ttl = KEYS[1], unpack(ARGV)
redis.call('ZADD', index, score, member)
expire(index, ttl)
