"""The search for fast knobs: spaces, the sampler, and the runners that judge a configuration."""
