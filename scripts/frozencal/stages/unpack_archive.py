"""Take one verified file from an archive."""

from frozencal.migrations.archives import unpack_member


def run(output: str, *, archive: str, member: str, checksum: str) -> None:
    unpack_member(archive, output, member=member, checksum=checksum)
