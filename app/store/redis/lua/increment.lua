#!lua
local counter, amount, ttl = KEYS[1], ARGV[1], ARGV[2]
redis.call('INCRBY', counter, amount)
-- As text, since Lua's numbers are floats.
local total = redis.call('GET', counter)
redis.call('PEXPIRE', counter, ttl, 'NX')
return total
