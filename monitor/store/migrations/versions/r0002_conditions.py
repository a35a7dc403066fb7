"""What each collector says of its engine, and when a deployment's collector last left."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("collectors", Column("condition", Text))
    op.add_column("deployments", Column("left_at", Double))
