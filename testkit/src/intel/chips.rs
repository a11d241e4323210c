//! Where each card has the registers that both have.

use intel_lan::Family;
use irdma::Generation;

pub struct Chip {
    pub family: Family,
    pub generation: Generation,
    pub uses_roce: bool,
    pub cqpdb: u64,
    pub cqptail: u64,
    pub ccqpstatus: u64,
    pub ccqplow: u64,
    pub ccqphigh: u64,
    pub cqperrcodes: u64,
    pub cqarm: u64,
    pub cqack: u64,
    pub aeqalloc: u64,
    pub wqealloc: u64,
    pub user_wqealloc: u64,
    pub pfgen_ctrl: u64,
    pub ceq_cause: u64,
    pub aeq_cause: u64,
    pub receive_cause: u64,
    pub causes: u64,
    pub cause_mask: u64,
    pub transmit_tail: u64,
    pub receive_tail: u64,
    pub receive_enable: u64,
    /// The controls of the first two vectors.
    pub vectors: [u64; 2],
}

pub const X722: Chip = {
    use intel_x722::abi::{rdma, register};
    Chip {
        family: Family::I40e,
        generation: Generation::First,
        uses_roce: false,
        cqpdb: rdma::CQPDB,
        cqptail: rdma::CQPTAIL,
        ccqpstatus: rdma::CCQPSTATUS,
        ccqplow: rdma::CCQPLOW,
        ccqphigh: rdma::CCQPHIGH,
        cqperrcodes: rdma::CQPERRCODES,
        cqarm: rdma::CQARM,
        cqack: rdma::CQACK,
        aeqalloc: rdma::AEQALLOC,
        wqealloc: rdma::WQEALLOC,
        user_wqealloc: rdma::USER_WQEALLOC,
        pfgen_ctrl: register::PFGEN_CTRL,
        ceq_cause: register::PFINT_CEQCTL,
        aeq_cause: register::PFINT_AEQCTL,
        receive_cause: register::QINT_RQCTL,
        causes: register::PFINT_ICR0,
        cause_mask: register::PFINT_ICR0_ENA,
        transmit_tail: register::QTX_TAIL,
        receive_tail: register::QRX_TAIL,
        receive_enable: register::QRX_ENA,
        vectors: [register::PFINT_DYN_CTL0, register::PFINT_DYN_CTLN],
    }
};

pub const E810: Chip = {
    use intel_e810::abi::{rdma, register};
    Chip {
        family: Family::Ice,
        generation: Generation::Second,
        uses_roce: false,
        cqpdb: rdma::CQPDB,
        cqptail: rdma::CQPTAIL,
        ccqpstatus: rdma::CCQPSTATUS,
        ccqplow: rdma::CCQPLOW,
        ccqphigh: rdma::CCQPHIGH,
        cqperrcodes: rdma::CQPERRCODES,
        cqarm: rdma::CQARM,
        cqack: rdma::CQACK,
        aeqalloc: rdma::AEQALLOC,
        wqealloc: rdma::WQEALLOC,
        user_wqealloc: rdma::USER_WQEALLOC,
        pfgen_ctrl: register::PFGEN_CTRL,
        ceq_cause: register::GLINT_CEQCTL,
        aeq_cause: register::PFINT_AEQCTL,
        receive_cause: register::QINT_RQCTL,
        causes: register::PFINT_OICR,
        cause_mask: register::PFINT_OICR_ENA,
        transmit_tail: register::QTX_COMM_DBELL,
        receive_tail: register::QRX_TAIL,
        receive_enable: register::QRX_CTRL,
        vectors: [register::GLINT_DYN_CTL, register::GLINT_DYN_CTL + 4],
    }
};

pub const E810_ROCE: Chip = Chip { uses_roce: true, ..E810 };
