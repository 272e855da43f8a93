"""What every layer of the runners uses: files, the cache and asyncio."""
