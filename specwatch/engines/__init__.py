"""What each serving engine exposes, in Specwatch's own words. One dialect a file."""
