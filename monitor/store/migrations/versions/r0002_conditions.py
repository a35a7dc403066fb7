"""What each collector says of its engine, when one last left, and what each run of one lost."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("collectors", Column("condition", Text))
    op.add_column("deployments", Column("left_at", Double))
    op.create_table(
        "runs",
        Column("name", Text, primary_key=True),
        Column("deployment_id", Integer, nullable=False),
        Column("stored", BigInteger, nullable=False),
        Column("lost", BigInteger, nullable=False),
        Column("closed", Boolean, nullable=False),
        Column("changed_at", Double, nullable=False),
        Column("lost_at", Double),
    )
    op.create_index("runs_by_loss", "runs", ["lost_at"])
