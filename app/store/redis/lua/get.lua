#!lua flags=allow-oom
return redis.call('HMGET', KEYS[1], 'value', 'version')
