"""A file object that counts the bytes read from it."""

import io


class Counting(io.RawIOBase):
    def __init__(self, data):
        self._data, self.count = io.BytesIO(data), 0
        self.seek, self.tell, self.seekable = self._data.seek, self._data.tell, self._data.seekable

    def readinto(self, buffer):
        self.count += (count := self._data.readinto(buffer))
        return count
