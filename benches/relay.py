"""Passes TCP from one loopback port to another, late. Arguments: from, to, and the round trip in ms."""

import asyncio
import sys
from contextlib import suppress


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    """Pieces do not wait for one another, as on a long wire."""
    clock = asyncio.get_running_loop().time
    on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def take() -> None:
        with suppress(ConnectionError):
            while piece := await reader.read(1 << 18):
                on_the_way.put_nowait((clock() + delay, piece))
        on_the_way.put_nowait((clock() + delay, b""))

    async def deliver() -> None:
        while True:
            due, piece = await on_the_way.get()
            await asyncio.sleep(due - clock())
            if not piece:
                return writer.close()
            writer.write(piece)

    await asyncio.gather(take(), deliver())


async def main(own_port: int, target_port: int, round_trip_ms: int) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target_port)
        delay = round_trip_ms / 2000
        await asyncio.gather(carry(reader, far_writer, delay), carry(far_reader, writer, delay))

    await (await asyncio.start_server(relay, "127.0.0.1", own_port)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
