"""The writes to a store in Redis. Each is one script, and so happens whole or not at all.

| Key after `polyrec:` | Holds |
|---|---|
| `versions`, `stamps` | A hash of the `Versions` and the format, and one of the last writes' stamps by number |
| `events`, `history:ID` | Every event, and one user's, as JSON, sorted by number |
| `users` | The set of those who have an event |
| `keys`, `erased` | A hash of the keys, and those of erased events, sorted by the time of erasure |
| `changes:KIND`, `change:KIND` | The changes, as JSON, sorted by number, and the same by key |
| `types` | How the served bundle reads events |

`ARGV[1]` is always a random token, and `ARGV[2]` the script's arguments as one JSON object, called `sent`. Lua counts
from 1, so an event's fields are 1 number, 2 user, 3 item, 4 time, 5 type, 6 quantity, 7 key and 8 arrived, and a
change's are 1 kind, 2 key, 3 time, 4 value and 5 first.

Each script in capitals does the work of the `Backend` method of that name. A *stamp* is the token of a write of
changes, and `marks` in `versions` counts those writes. The *era* is raised by each restore. A *key* in `keys` is a
digest by which a retry of an event is known.
"""

from retrieval.store.backend import FORMAT, NEVER, PAGE, STAMPS
from retrieval.store.recording import DATED

_HELPERS = f"""
    local sent = cjson.decode(ARGV[2])

    -- A number as digits. Lua itself would write a large one with an exponent.
    local function whole(number) return string.format('%d', number) end

    local function versions()
        return redis.call('HMGET', 'polyrec:versions', 'id', 'marks', 'events', 'stamp', 'era')
    end

    -- Gives the write of changes that is under way its number and its stamp.
    local function stamp(step)
        local number = redis.call('HINCRBY', 'polyrec:versions', 'marks', step)
        redis.call('HSET', 'polyrec:versions', 'stamp', ARGV[1])
        redis.call('HSET', 'polyrec:stamps', whole(number), ARGV[1])
        redis.call('HDEL', 'polyrec:stamps', whole(number - {STAMPS}))
        return number
    end

    -- Gives a new store its format, its id and its first stamp.
    local function begin()
        redis.call('HSETNX', 'polyrec:versions', 'format', {FORMAT})
        if redis.call('HSETNX', 'polyrec:versions', 'id', ARGV[1]) == 1 then stamp(0) end
    end

    -- Lets the script run on a full Redis, which refuses one only if its first write can take memory.
    local function even_when_full() redis.call('DEL', 'polyrec:nothing') end

    -- The stored change of this kind and key, decoded and as JSON.
    local function stored(kind, key)
        local text = redis.call('HGET', 'polyrec:change:' .. kind, key)
        return text and cjson.decode(text), text
    end

    -- Stores a change under the number of a write, in place of the earlier one of its kind and key.
    local function put(change, number)
        local kind, key = change[1], change[2]
        local _, old_text = stored(kind, key)
        if old_text then redis.call('ZREM', 'polyrec:changes:' .. kind, old_text) end
        local text = cjson.encode(change)
        redis.call('HSET', 'polyrec:change:' .. kind, key, text)
        redis.call('ZADD', 'polyrec:changes:' .. kind, whole(number), text)
    end

    -- Stores an event, given as JSON, among all the events and among its user's.
    local function keep(user, number, text)
        redis.call('ZADD', 'polyrec:events', number, text)
        redis.call('ZADD', 'polyrec:history:' .. user, number, text)
        redis.call('SADD', 'polyrec:users', user)
    end

    local function erase(event, time)
        local number, user, key = whole(event[1]), event[2], event[7]
        redis.call('ZREMRANGEBYSCORE', 'polyrec:events', number, number)
        redis.call('ZREMRANGEBYSCORE', 'polyrec:history:' .. user, number, number)
        if redis.call('EXISTS', 'polyrec:history:' .. user) == 0 then redis.call('SREM', 'polyrec:users', user) end
        -- An event dated in the past needs no key: its time shows that a retry is forgotten, or is in the bundle.
        if string.sub(key, 1, 1) == '{DATED}' and event[4] < event[8] then
            redis.call('HDEL', 'polyrec:keys', key)
        else
            redis.call('ZADD', 'polyrec:erased', whole(time), key)
        end
    end
"""

# Each of `sent.events` is a user, and the JSON of the event from its second field on. Nothing is written if a key, or
# the time at which a user was forgotten, is no longer as the writer assumed.
APPEND = f"""{_HELPERS}
    for key, value in pairs(sent.assumed_keys) do
        if (redis.call('HGET', 'polyrec:keys', key) or '') ~= value then return false end
    end
    for user, time in pairs(sent.assumed_forgotten) do
        local mark = stored('forgotten', user)
        if (mark and mark[3] or {NEVER}) ~= time then return false end
    end
    begin()
    local last = redis.call('HINCRBY', 'polyrec:versions', 'events', #sent.events) - #sent.events
    for place, event in ipairs(sent.events) do
        local number = whole(last + place)
        keep(event[1], number, '[' .. number .. ',' .. event[2])
    end
    for key, value in pairs(sent.keys) do
        if redis.call('HSET', 'polyrec:keys', key, value) == 0 then redis.call('ZREM', 'polyrec:erased', key) end
    end
    return versions()
"""
CHANGE = f"""{_HELPERS}
    -- Two updates of an item as one, with each field's newest text, as in `backend.merged`.
    -- A field is 1 name, 2 text and 3 time.
    local function merged(stored_value, sent_value)
        local fields, places = cjson.decode(stored_value), {{}}
        for place, field in ipairs(fields) do places[field[1]] = place end
        for _, field in ipairs(cjson.decode(sent_value)) do
            local place = places[field[1]]
            if not place then
                table.insert(fields, field)
            elseif field[3] >= fields[place][3] then
                fields[place] = field
            end
        end
        return #fields > 0 and cjson.encode(fields) or '[]'
    end

    if sent.even_when_full then even_when_full() end
    begin()
    local number, erased = stamp(1), 0
    for _, change in ipairs(sent.changes) do
        local kind, key, time, value = unpack(change)
        local before = stored(kind, key)
        if kind == 'item' and before then
            put({{kind, key, math.max(before[3], time), merged(before[4], value), before[5]}}, number)
        elseif not before or time >= before[3] then
            put({{kind, key, time, value, kind == 'item' and number or 0}}, number)
        end
        if kind == 'forgotten' then
            for _, text in ipairs(redis.call('ZRANGE', 'polyrec:history:' .. key, 0, -1)) do
                local event = cjson.decode(text)
                if event[8] <= time then
                    erase(event, time)
                    erased = erased + 1
                end
            end
        end
    end
    return {{versions(), erased}}
"""
ERASE = f"""{_HELPERS}
    even_when_full()
    for _, event in ipairs(sent.events) do erase(event, sent.time) end
"""
DROP_ITEMS = f"""{_HELPERS}
    for item, time in pairs(sent.times) do
        local update, text = stored('item', item)
        if update and update[3] == time then
            redis.call('HDEL', 'polyrec:change:item', item)
            redis.call('ZREM', 'polyrec:changes:item', text)
        end
    end
"""
DROP_KEYS = f"""{_HELPERS}
    local keys = redis.call('ZRANGEBYSCORE', 'polyrec:erased', '-inf', '(' .. whole(sent.before), 'LIMIT', 0, {PAGE})
    for _, key in ipairs(keys) do
        redis.call('HDEL', 'polyrec:keys', key)
        redis.call('ZREM', 'polyrec:erased', key)
    end
    return #keys
"""
BEGIN_ERA = f"""{_HELPERS}
    begin()
    local era = tonumber(redis.call('HGET', 'polyrec:versions', 'era') or 0)
    redis.call('HSET', 'polyrec:versions', 'era', whole(math.max(era + 1, sent.time)))
    redis.call('DEL', 'polyrec:stamps')
    stamp(1)
    return versions()
"""

# The two steps of a migration. Each does nothing if another process has done it first.
# Format 1 had the set `withdrawn` and the hash `forgotten`. Both had the hash `user:ID`, and format 2 `latest:ID`.
BEGIN_MIGRATION = f"""{_HELPERS}
    if redis.call('HGET', 'polyrec:versions', 'format') == '{FORMAT}' then return end
    even_when_full()
    for _, change in ipairs(sent.changes) do put(change, 0) end
    redis.call('HSET', 'polyrec:keys', sent.names_key, sent.names)
    redis.call('DEL', 'polyrec:withdrawn', 'polyrec:forgotten', 'polyrec:stamps')
    redis.call('SUNIONSTORE', 'polyrec:unmigrated', 'polyrec:users')
    redis.call('HSET', 'polyrec:versions', 'format', {FORMAT}, 'migrating', 1)
    stamp(1)
"""
# Each of `sent.events` is a user, a number and the event's JSON.
MIGRATE_USERS = f"""{_HELPERS}
    for _, user in ipairs(sent.users) do
        if redis.call('SISMEMBER', 'polyrec:unmigrated', user) == 0 then return end
    end
    even_when_full()
    for _, user in ipairs(sent.users) do
        for _, text in ipairs(redis.call('HVALS', 'polyrec:user:' .. user)) do
            redis.call('ZREM', 'polyrec:events', text)
        end
        redis.call('DEL', 'polyrec:user:' .. user, 'polyrec:latest:' .. user)
        redis.call('SREM', 'polyrec:users', user)
        redis.call('SREM', 'polyrec:unmigrated', user)
    end
    for _, event in ipairs(sent.events) do keep(event[1], whole(event[2]), event[3]) end
    for key, value in pairs(sent.keys) do redis.call('HSET', 'polyrec:keys', key, value) end
    if redis.call('EXISTS', 'polyrec:unmigrated') == 0 then redis.call('HDEL', 'polyrec:versions', 'migrating') end
"""
