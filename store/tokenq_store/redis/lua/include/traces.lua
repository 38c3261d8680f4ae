-- The story of each traced job that has ended, for a worker to make spans of. Redis knows all of it,
-- also where the job's worker died or none ever had it. If no worker exports, the oldest are dropped.
--include usage
local MOST_STORIES, STORY_SECONDS = 10000, 3600

-- For a job that has just ended, with the tokens that it generated. No text of users goes in.
local function leave_story(id, generated)
  local story = load(id, 'trace', 'progress', unpack(words(INFO_FIELDS)))
  local prompt, cached, discarded = tokens_in(story.progress)
  story.tokens = { prompt, cached, generated + discarded }
  story.progress, story.metadata = nil, false
  story.error = story.error and cjson.encode({ code = cjson.decode(story.error).code, message = '' })
  if redis.call('RPUSH', key('traces'), cjson.encode(story)) > MOST_STORIES then
    redis.call('LPOP', key('traces'))
  end
  redis.call('EXPIRE', key('traces'), STORY_SECONDS, 'NX')
  redis.call('HDEL', key('job', id), 'trace')
  spend(2048)
end
