#!lua
local index, member, score, ttl, floor = KEYS[1], unpack(ARGV)
if floor then redis.call('ZREMRANGEBYSCORE', index, '-inf', '(' .. floor) end
redis.call('ZADD', index, score, member)
expire(index, ttl)
